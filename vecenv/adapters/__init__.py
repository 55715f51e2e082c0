"""Views of the runner in the form that each trainer expects."""
