"""The protocol between RigFlow's add-on and its backend. Needs numpy and pyzmq only; see docs/protocol.md."""
