"""The backend behind a socket."""
