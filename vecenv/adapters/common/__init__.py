"""What the trainers' adapters share."""
