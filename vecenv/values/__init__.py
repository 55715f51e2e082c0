"""The values that users give to games: how they are copied, shared, sent and stored."""
