"""The functions behind the names that `import fgrpo` offers."""
