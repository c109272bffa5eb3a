// Linked into sanitized programs. Open MPI unloads its plug-ins, and a leak in one could then not be told from ours.
int dlclose(void* library) {
  (void)library;
  return 0;
}
