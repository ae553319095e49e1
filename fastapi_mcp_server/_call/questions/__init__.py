"""Questions to the user, to the client and to its model."""
