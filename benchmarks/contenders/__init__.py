"""One module for each tool. A function does one kind of job; each runs in a process of its own."""
