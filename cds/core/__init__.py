"""Small parts that every layer uses: errors, sets of values, files, limits and logs."""
