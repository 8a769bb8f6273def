"""The spelling of values in a row."""

import ipaddress

import pytest

from ovn_lb_provider.nbformat import keys


def test_every_octet_is_read_as_the_standard_library_reads_it():
    def is_valid(text):
        try:
            return bool(ipaddress.ip_address(text))
        except ValueError:
            return False

    for octet in (f"{n:0{width}}" for n in range(1100) for width in (1, 2, 3)):
        for text in f"{octet}.0.0.1", f"10.0.0.{octet}":
            assert keys.is_address(text) == is_valid(text), text


@pytest.mark.parametrize(
    "text",
    ["", "10.0.0", "10.0.0.1.2", "10.0.0.1\n", "10.0.0.\u0663", "10.0.0.1:80", "fe80::1%eth0"],
)
def test_what_only_resembles_an_address_is_none(text):
    assert not keys.is_address(text)
