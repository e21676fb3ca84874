"""Each module here is the command of its name, in an attribute `command`. Heavy imports go inside the function."""
