// A worker that ticks twice a second. The timers of a hidden tab may run only once a minute, which would let a trace end.

setInterval(() => postMessage(null), 500);
