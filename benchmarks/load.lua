-- For wrk: post the lines of a file in turn, and print the figures as JSON.
local ffi = require("ffi")
ffi.cdef("typedef struct { long s, ns; } moment; int clock_gettime(int, moment *);")

local function now()
  local moment = ffi.new("moment")
  ffi.C.clock_gettime(0, moment)
  return tonumber(moment.s) + tonumber(moment.ns) / 1e9
end

local requests, sent, worker = {}, 0, nil

function setup(thread) worker = thread end

function init(arguments)
  for body in io.lines(arguments[1]) do
    requests[#requests + 1] = wrk.format("POST", nil, { ["Content-Type"] = "application/json" }, body)
  end
  started = now()
end

function request()
  sent = sent + 1
  return requests[sent % #requests + 1]
end

-- The rate runs to the last reply, so that a slow server is not charged for the batch that was cut off.
function response() elapsed = now() - started end

function done(summary, latency)
  local errors = summary.errors
  print(string.format('{"rate": %f, "median": %f, "p99": %f, "errors": %d}',
    summary.requests / (worker:get("elapsed") or 1), latency:percentile(50) / 1e6, latency:percentile(99) / 1e6,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout))
end
