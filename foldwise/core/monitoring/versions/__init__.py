"""What a comparison of two versions starts from: which columns and rows they share, and which are new."""
