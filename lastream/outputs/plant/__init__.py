"""The links to other machines."""
