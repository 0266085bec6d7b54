"""Lays out the rounds in which several random numbers are high or low at once. Each two meet in all four ways."""


def signs_of(position: int, count: int) -> list[int]:
    """For one of so many, in each round. Any two positions differ in some bit."""
    bits = [1 if position >> bit & 1 else -1 for bit in range((count - 1).bit_length())]
    return [1, -1, *bits, *(-sign for sign in bits)] if bits else []
