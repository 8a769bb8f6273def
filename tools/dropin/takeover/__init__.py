"""Swapping one provider for the other on a cloud that carries traffic."""
