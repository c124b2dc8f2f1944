"""The provers. Each proves claims, or says what prevents it."""
