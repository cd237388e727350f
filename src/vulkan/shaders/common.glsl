// Starts every shader, which has defined THREADS.

#extension GL_EXT_control_flow_attributes : require
#extension GL_KHR_shader_subgroup_arithmetic : require

#define UNROLL [[unroll]]
#define READS(place, type, name) \
  layout(binding = place) readonly restrict buffer Binding##place { type name[]; }
#define WRITES(place, type, name) \
  layout(binding = place) restrict buffer Binding##place { type name[]; }
// A dispatch past the device's limit is made in parts, each of which says where it starts.
#define CONSTANTS(fields)                   \
  layout(push_constant) uniform Constants { \
    uvec4 first_workgroup;                  \
    fields                                  \
  }
#define WORKGROUP (gl_WorkGroupID + first_workgroup.xyz)
#define THREAD gl_LocalInvocationIndex

layout(local_size_x = THREADS) in;

const float kLowest = -1e30;

// numerator / (1 + e^x)
float logistic(float numerator, float x) {
  precise float result = x > 80 ? 0 : numerator / (1 + exp(x));
  return result;
}

// cap * tanh(value / cap). Some drivers' tanh overflows.
float capped(float value, float cap) {
  if (cap == 0) return value;
  precise float result = cap - logistic(2 * cap, 2 * value / cap);
  return result;
}
