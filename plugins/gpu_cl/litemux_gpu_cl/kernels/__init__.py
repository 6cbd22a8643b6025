"""The three kinds of kernel, each with its template and its choice of tilings."""
