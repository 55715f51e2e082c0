"""Back ends: each hosts steppers somewhere and only moves their messages."""
