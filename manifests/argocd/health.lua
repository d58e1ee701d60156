-- Argo CD's health check for every Paceline kind, which all have the same conditions.
local status = obj.status
if status == nil or status.conditions == nil or status.observedGeneration ~= obj.metadata.generation then
  return { status = "Progressing", message = "Waiting for the operator" }
end

local conditions = {}
for _, condition in ipairs(status.conditions) do
  conditions[condition.type] = condition
end
local function is(kind, value)
  return conditions[kind] ~= nil and conditions[kind].status == value
end

if is("Stalled", "True") then
  return { status = "Degraded", message = conditions.Stalled.message }
end
if is("Reconciling", "True") then
  if conditions.Reconciling.reason == "RollPaused" then
    return { status = "Suspended", message = conditions.Reconciling.message }
  end
  if conditions.Reconciling.reason == "Unavailable" then
    return { status = "Degraded", message = conditions.Reconciling.message }
  end
  return { status = "Progressing", message = conditions.Reconciling.message }
end
if is("Ready", "True") then
  return { status = "Healthy", message = conditions.Ready.message }
end
return { status = "Progressing", message = "Waiting for the operator" }
