"""The jobs, as `Steps`: read the scene, send a request, and write the response to the scene."""
