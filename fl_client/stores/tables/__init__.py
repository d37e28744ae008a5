"""From rows of named columns to what a plan reads, whatever format the rows came in."""
