"""What runs inside a sandbox. It has only the standard library, and is mounted under another name, so its imports are
relative."""
