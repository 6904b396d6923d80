"""The operation from host to result. Values in, values out: nothing here touches a file."""
