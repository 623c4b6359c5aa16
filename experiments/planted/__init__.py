"""A benchmark whose truth is known: photographs with co-occurrences and shortcuts planted."""
