// One token's choice of an expert.
struct Choice {
  int member;  // of this device's stacks, or -1
  float weight;
};
