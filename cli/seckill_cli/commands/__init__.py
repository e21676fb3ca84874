"""Each module in these folders is the command of its name, in an attribute `command`. Heavy imports go inside it."""
