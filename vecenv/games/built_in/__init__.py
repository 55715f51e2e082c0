"""What the `mpe:`, `lbf:` and `rware:` games share. Each is the twin of another package's game."""
