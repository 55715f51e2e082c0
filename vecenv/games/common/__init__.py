"""What the game families share."""
