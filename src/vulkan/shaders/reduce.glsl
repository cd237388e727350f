// Reductions over a workgroup, for any subgroup size. Every thread must call them. The order of a sum is the driver's,
// so only one pipeline may ever compute a given value with it.

shared float subgroup_results[THREADS];

void share(float result) {
  barrier();
  if (subgroupElect()) subgroup_results[gl_SubgroupID] = result;
  barrier();
}

float workgroup_sum(float value) {
  share(subgroupAdd(value));
  float total = 0;
  for (uint index = 0; index < gl_NumSubgroups; ++index) total += subgroup_results[index];
  return total;
}

float workgroup_max(float value) {
  share(subgroupMax(value));
  float most = subgroup_results[0];
  for (uint index = 1; index < gl_NumSubgroups; ++index) most = max(most, subgroup_results[index]);
  return most;
}

// What RMS normalisation multiplies by, given this thread's share of the squares.
float norm_factor(float squares, uint count, float epsilon) {
  return inversesqrt(workgroup_sum(squares) / float(count) + epsilon);
}
