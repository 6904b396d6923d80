"""Finding, opening, decoding and staging files, whatever they hold."""
