"""The promises that every destination keeps."""
