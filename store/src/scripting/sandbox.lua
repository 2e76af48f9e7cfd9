-- Builds the globals that scripts see, from a list of what is allowed.
--
-- Stock Lua has no read-only tables, so each shared table is hidden behind an empty proxy. Returns the hidden
-- table of globals, and a function that switches between them and those of a library that is being loaded.
local modules, loading_api, guarded, is_ended = ...
local error, loadstring, next, pcall, rawget, setmetatable, tostring, type, xpcall, concat =
  error, loadstring, next, pcall, rawget, setmetatable, tostring, type, xpcall, table.concat

local hidden = {}

local function refuse()
  error("Attempt to modify a readonly table", 2)
end

local sealed
local function read_only(contents)
  local proxy, metatable = {}, { __index = contents, __newindex = refuse, __metatable = sealed or false }
  hidden[proxy] = contents
  return setmetatable(proxy, metatable), metatable
end
sealed = read_only({})

local function strict(contents)
  return setmetatable(contents, {
    __index = function(_, name)
      error("Script attempted to access nonexistent global variable '" .. tostring(name) .. "'", 2)
    end,
  })
end

local function expect(kind, value, position, name)
  if type(value) ~= kind then
    error(("bad argument #%d to '%s' (%s expected, got %s)"):format(position, name, kind, type(value)), 3)
  end
end

local globals = {}
for name in ([[_VERSION assert collectgarbage error gcinfo getmetatable ipairs next rawequal select tonumber
    tostring type]]):gmatch("%S+") do
  globals[name] = _G[name]
end

globals.rawset = guarded(rawset, hidden)
globals.setmetatable = guarded(setmetatable, hidden)
globals.unpack = guarded(unpack, "range")
table.insert = guarded(table.insert, hidden)
for _, name in ipairs({ "find", "gfind", "gmatch", "gsub", "match" }) do
  string[name] = guarded(string[name], "pattern")
end

function globals.rawget(from, key)
  expect("table", from, 1, "rawget")
  return rawget(hidden[from] or from, key)
end

function globals.pairs(from)
  local contents = hidden[from]
  if contents then
    return function(_, key) return next(contents, key) end, from, nil
  end
  expect("table", from, 1, "pairs")
  return next, from, nil
end

-- Scripts written for Redis 6 expect the error of a command as a string.
local function flatten(succeeded, ...)
  if not succeeded and type((...)) == "table" and type(rawget((...), "err")) == "string" then
    return false, (...).err
  end
  return succeeded, ...
end

function globals.pcall(...)
  return flatten(pcall(...))
end

-- The handler of the error that ends a script would run inside the hook, where nothing can stop it.
function globals.xpcall(body, handler)
  return xpcall(body, function(cause)
    if is_ended() then return cause end
    return handler(cause)
  end)
end

-- Lua does not verify bytecode, which can therefore reach any memory.
function globals.loadstring(source, name)
  if type(source) == "string" and source:byte() == 27 then
    return nil, "binary chunks are not allowed"
  end
  return loadstring(source, name)
end

function globals.load(reader, name)
  expect("function", reader, 1, "load")
  local pieces = {}
  for piece in reader do
    if piece == "" then break end
    pieces[#pieces + 1] = piece
  end
  return globals.loadstring(concat(pieces), name or "=(load)")
end

math.random, math.randomseed, modules.random = modules.random.random, modules.random.randomseed, nil
modules.coroutine, modules.math, modules.string, modules.table = coroutine, math, string, table
for name, module in next, modules do
  globals[name] = read_only(module)
end
getmetatable("").__metatable = read_only({ __index = globals.string })

local environment, lookup = read_only(strict(globals))
local loading_globals = strict({ redis = read_only(strict(loading_api)) })
globals._G = environment
setfenv(0, environment)

return globals, function(is_loading)
  lookup.__index = is_loading and loading_globals or globals
end
