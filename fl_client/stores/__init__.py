"""Example-iterator factories for the places where examples are kept."""
