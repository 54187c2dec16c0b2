"""Reading a rig and writing keys. Nothing here defines an operator or uses the socket."""
