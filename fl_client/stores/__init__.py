"""Example-iterator factories for the places where examples are kept.

`sources` sorts out what the user gave, `formats` and `media` read it, and `tables` turns rows into examples.
"""
