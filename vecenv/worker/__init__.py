"""The one loop that plays games into arrays, wherever it is hosted."""
