from ipaddress import ip_address, ip_network

from hypothesis import given, settings
from hypothesis import strategies as st

from ovn_lb_provider.model import cidrs

blocks = st.builds(
    lambda ip, part: ip_network((ip, round(part * ip.max_prefixlen)), strict=False),
    st.ip_addresses(),
    st.floats(0, 1),
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(blocks, min_size=1, max_size=4), st.ip_addresses())
def test_an_address_is_denied_exactly_if_no_entry_has_it(listed, anywhere):
    merged = cidrs.merged(map(str, listed))
    denied = [ip_network(each) for version in (4, 6) for each in cidrs.denied(merged, version)]

    assert len(denied) == cidrs.count_denied(merged, 4) + cidrs.count_denied(merged, 6)
    edges = [edge for block in listed + denied[::20] for edge in (block[0], block[-1])]
    for ip in [anywhere, *edges]:
        allowed = any(ip in block for block in listed)
        assert cidrs.admits(merged, str(ip)) == allowed
        assert sum(ip in block for block in denied) == (not allowed)


def test_an_empty_list_denies_nobody():
    assert cidrs.denied((), 4) == ()
    assert cidrs.admits((), str(ip_address(1)))


def test_a_list_keeps_nothing_of_its_spelling():
    typed = ["10.0.0.129/25", "10.0.0.0/25", "10.0.0.7", 'FE80::%" || 1 || "/64']

    assert cidrs.merged(typed) == ("10.0.0.0/24", "fe80::/64")
