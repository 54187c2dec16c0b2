"""A take on another character: its pose, and then its contacts, touches and clearances."""
