"""A mock of Minecraft with the Malmo mod."""
