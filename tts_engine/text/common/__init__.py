"""What is written alike in every language: numerals, codes, addresses and symbols."""
