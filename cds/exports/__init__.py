"""Works on many patients at once, from the files that a site exports."""
