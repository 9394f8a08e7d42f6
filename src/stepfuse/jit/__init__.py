"""When and for which shapes a traced function is compiled, whole or in regions."""
