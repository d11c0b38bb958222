"""Other libraries, trainers and servers."""
