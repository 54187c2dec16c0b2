"""The backend's process and its environment. Nothing here reads or writes the scene."""
