"""Random API calls while services are killed, and the proof that nothing stays stuck."""
