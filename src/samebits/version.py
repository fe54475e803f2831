"""The package's version, apart from the package's root so that any module can import it."""

VERSION = "0.3.0"
