"""What runs inside the sandbox. It has only the standard library, and is loaded as `_sandbox`."""
