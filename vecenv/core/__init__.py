"""What every other part shares: records, spaces, buffers and messages."""
