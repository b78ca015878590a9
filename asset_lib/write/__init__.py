"""The write dispositions, as SQL over staged and stored rows, for every destination."""
