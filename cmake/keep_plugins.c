// Linked into sanitized programs. Open MPI unloads its plug-ins, and a leak in one could then not be told from ours.
// It is weak, since a program gets a copy from each of its libraries of objects.
__attribute__((weak)) int dlclose(void* library) {
  (void)library;
  return 0;
}
