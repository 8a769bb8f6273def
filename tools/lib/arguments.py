"""Types of command-line arguments that several commands take."""


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def seeds(text: str) -> list[int]:
    """The numbers that a text such as "1-10,15" lists, each once."""
    ranges = [[int(end) for end in part.split("-", 1)] for part in text.split(",")]
    if any(each[0] > each[-1] for each in ranges):
        raise ValueError(text)
    return list(dict.fromkeys(seed for each in ranges for seed in range(each[0], each[-1] + 1)))
