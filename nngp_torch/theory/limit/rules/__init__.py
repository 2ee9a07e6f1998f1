"""The rules of the limit: what each operation does to a kernel, an NTK and a mean."""
